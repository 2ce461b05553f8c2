terraform {
  required_version = ">= 1.7"
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

data "aws_caller_identity" "current" {}

# No default retention and no lifecycle rule: each object carries its own lock, and `auditsink expire` deletes it.
resource "aws_s3_bucket" "archive" {
  bucket              = var.bucket
  object_lock_enabled = true
}

resource "aws_s3_bucket" "access" {
  bucket = "${var.bucket}-access"
}

locals {
  buckets = { archive = aws_s3_bucket.archive, access = aws_s3_bucket.access }

  tls_only = { for name, bucket in local.buckets : name => {
    Sid       = "TlsOnly"
    Effect    = "Deny"
    Principal = "*"
    Action    = "s3:*"
    Resource  = [bucket.arn, "${bucket.arn}/*"]
    Condition = { Bool = { "aws:SecureTransport" = "false", "aws:PrincipalIsAWSService" = "false" } }
  } }

  deny_on_objects = { Effect = "Deny", Principal = "*", Resource = "${aws_s3_bucket.archive.arn}/*" }
}

resource "aws_s3_bucket_versioning" "archive" {
  bucket = aws_s3_bucket.archive.id
  versioning_configuration {
    status = "Enabled"
  }
}

resource "aws_s3_bucket_public_access_block" "private" {
  for_each                = local.buckets
  bucket                  = each.value.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_ownership_controls" "no_acls" {
  for_each = local.buckets
  bucket   = each.value.id
  rule {
    object_ownership = "BucketOwnerEnforced"
  }
}

resource "aws_s3_bucket_policy" "archive" {
  bucket = aws_s3_bucket.archive.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      local.tls_only.archive,
      # A lock protects a version, and not its name. This stops a new version from covering it.
      merge(local.deny_on_objects, {
        Sid       = "CreateOnly"
        Action    = "s3:PutObject"
        Condition = { Null = { "s3:if-none-match" = "true" } }
      }),
      merge(local.deny_on_objects, {
        Sid       = "BoundedLocks"
        Action    = ["s3:PutObject", "s3:PutObjectRetention"]
        Condition = { NumericGreaterThan = { "s3:object-lock-remaining-retention-days" = tostring(var.longest_lock_days) } }
      }),
    ]
  })
  depends_on = [aws_s3_bucket_public_access_block.private]
}

resource "aws_s3_bucket_policy" "access" {
  bucket = aws_s3_bucket.access.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      local.tls_only.access,
      {
        Sid       = "AccessLogs"
        Effect    = "Allow"
        Principal = { Service = "logging.s3.amazonaws.com" }
        Action    = "s3:PutObject"
        Resource  = "${aws_s3_bucket.access.arn}/*"
        Condition = {
          ArnEquals    = { "aws:SourceArn" = aws_s3_bucket.archive.arn }
          StringEquals = { "aws:SourceAccount" = data.aws_caller_identity.current.account_id }
        }
      },
    ]
  })
  depends_on = [aws_s3_bucket_public_access_block.private]
}

resource "aws_s3_bucket_logging" "archive" {
  bucket        = aws_s3_bucket.archive.id
  target_bucket = aws_s3_bucket.access.id
  target_prefix = "${var.bucket}/"
  depends_on    = [aws_s3_bucket_policy.access]
}

resource "aws_s3_bucket_lifecycle_configuration" "access" {
  bucket = aws_s3_bucket.access.id
  rule {
    id     = "expire"
    status = "Enabled"
    filter {}
    expiration {
      days = var.access_log_days
    }
  }
}

output "archive_url" {
  description = "The chart's archive.url."
  value       = "s3://${aws_s3_bucket.archive.bucket}/${var.prefix}"
}

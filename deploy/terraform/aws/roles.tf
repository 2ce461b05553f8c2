locals {
  roles = jsondecode(file("${path.module}/policies/roles.json"))

  grants = merge([for role, rights in local.roles : {
    for right in rights : "${role}-${right}" => { role = role, right = right }
  }]...)

  role_of_workload = merge(
    var.fleet_mode ? { archiver = "archiver" } : { agent = "writer" },
    { verify = "auditor", compact = "compactor", expire = "maintainer", collector = "archiver" },
  )
}

data "aws_eks_cluster" "this" {
  name = var.cluster_name
}

resource "aws_iam_role" "this" {
  for_each = local.roles
  name     = "${var.bucket}-${each.key}"
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [{
        Effect    = "Allow"
        Principal = { Service = "pods.eks.amazonaws.com" }
        Action    = ["sts:AssumeRole", "sts:TagSession"]
        Condition = { StringEquals = {
          "aws:RequestTag/eks-cluster-arn"      = data.aws_eks_cluster.this.arn
          "aws:RequestTag/kubernetes-namespace" = var.namespace
        } }
      }],
      [for arn in lookup(var.principals, each.key, []) : { Effect = "Allow", Principal = { AWS = arn }, Action = "sts:AssumeRole" }],
    )
  })
}

resource "aws_iam_role_policy" "this" {
  for_each = local.grants
  name     = each.value.right
  role     = aws_iam_role.this[each.value.role].id
  policy = templatefile("${path.module}/policies/${each.value.right}.json", {
    bucket  = aws_s3_bucket.archive.arn
    archive = "${aws_s3_bucket.archive.arn}/${var.prefix}"
  })
}

resource "aws_eks_pod_identity_association" "this" {
  for_each        = local.role_of_workload
  cluster_name    = var.cluster_name
  namespace       = var.namespace
  service_account = "${var.release}-${each.key}"
  role_arn        = aws_iam_role.this[each.value].arn
}

output "role_arns" {
  description = "Each role's ARN, by its short name."
  value       = { for name, role in aws_iam_role.this : name => role.arn }
}

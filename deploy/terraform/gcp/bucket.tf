terraform {
  required_version = ">= 1.7"
  required_providers {
    google = { source = "hashicorp/google", version = "~> 7.0" }
  }
}

# No retention policy and no lifecycle rule: each object carries its own lock, and `auditsink expire` deletes it.
resource "google_storage_bucket" "archive" {
  project                     = var.project
  name                        = var.bucket
  location                    = var.location
  enable_object_retention     = true
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"

  # Soft delete would keep expired records for another week.
  soft_delete_policy {
    retention_duration_seconds = 0
  }
}

resource "google_org_policy_policy" "tls_only" {
  count  = var.require_tls ? 1 : 0
  parent = "projects/${var.project}"
  name   = "projects/${var.project}/policies/storage.secureHttpTransport"
  spec {
    rules {
      enforce = "TRUE"
    }
  }
}

resource "google_project_iam_audit_config" "reads" {
  count   = var.log_reads ? 1 : 0
  project = var.project
  service = "storage.googleapis.com"

  dynamic "audit_log_config" {
    for_each = ["ADMIN_READ", "DATA_READ", "DATA_WRITE"]
    content {
      log_type = audit_log_config.value
    }
  }
}

output "archive_url" {
  description = "The chart's archive.url."
  value       = "gs://${google_storage_bucket.archive.name}/${var.prefix}"
}

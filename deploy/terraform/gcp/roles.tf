data "google_project" "cluster" {
  project_id = coalesce(var.cluster_project, var.project)
}

locals {
  under = { for folder in ["", "manifests/", "manifests/maintainer/", "tables/", "policies/", "probes/", "rollups/"] :
    folder => "resource.name.startsWith(\"projects/_/buckets/${var.bucket}/objects/${var.prefix}/${folder}\")"
  }
  writers_folders = join(" || ", [for folder in ["manifests/", "tables/", "policies/", "probes/"] : local.under[folder]])

  # `where` is an IAM condition. A right on the bucket itself can't have one that names objects.
  rights = {
    settings = { permissions = ["storage.buckets.get"], where = null }
    list     = { permissions = ["storage.objects.list"], where = null }
    read     = { permissions = ["storage.objects.get"], where = local.under[""] }
    append = {
      permissions = ["storage.objects.create", "storage.objects.setRetention"]
      where       = "(${local.writers_folders}) && !${local.under["manifests/maintainer/"]}"
    }
    record = {
      permissions = ["storage.objects.create", "storage.objects.setRetention"]
      where       = "${local.under["manifests/maintainer/"]} || ${local.under["rollups/"]}"
    }
    # A hold is an update.
    expire = { permissions = ["storage.objects.delete", "storage.objects.update"], where = local.under[""] }
  }

  roles = {
    writer     = ["settings", "append"]
    archiver   = ["settings", "append", "list", "read"]
    auditor    = ["settings", "list", "read"]
    compactor  = ["settings", "list", "read", "record"]
    maintainer = ["settings", "list", "read", "record", "expire"]
  }

  role_of_workload = merge(
    var.fleet_mode ? { archiver = "archiver" } : { agent = "writer" },
    { verify = "auditor", compact = "compactor", expire = "maintainer", collector = "archiver" },
  )

  pool = join("/", [
    "principal://iam.googleapis.com/projects", data.google_project.cluster.number,
    "locations/global/workloadIdentityPools", "${data.google_project.cluster.project_id}.svc.id.goog",
  ])

  members = concat(
    [for workload, role in local.role_of_workload : {
      name = workload, role = role, member = "${local.pool}/subject/ns/${var.namespace}/sa/${var.release}-${workload}"
    }],
    flatten([for role, members in var.principals : [for member in members : { name = member, role = role, member = member }]]),
  )

  grants = merge([for holder in local.members : {
    for right in local.roles[holder.role] : "${holder.name} ${right}" => { member = holder.member, right = right }
  }]...)
}

resource "google_project_iam_custom_role" "this" {
  for_each    = local.rights
  project     = var.project
  role_id     = "auditsink_${substr(sha256(var.bucket), 0, 8)}_${each.key}"
  title       = "auditsink: ${each.key}"
  description = "For the bucket ${var.bucket}"
  permissions = each.value.permissions
}

resource "google_storage_bucket_iam_member" "this" {
  for_each = local.grants
  bucket   = google_storage_bucket.archive.name
  role     = google_project_iam_custom_role.this[each.value.right].name
  member   = each.value.member

  dynamic "condition" {
    for_each = compact([local.rights[each.value.right].where])
    content {
      title      = each.value.right
      expression = condition.value
    }
  }
}

# The provider is a mock: this checks the module's own logic, and nothing about Google Cloud.
mock_provider "google" {}

variables {
  project    = "example"
  bucket     = "example"
  location   = "EU"
  principals = { auditor = ["group:compliance@corp.example"] }
}

run "agents_can_only_append" {
  command = plan

  assert {
    condition     = join(",", [for name, grant in local.grants : grant.right if startswith(name, "agent ")]) == "append,settings"
    error_message = "The agents have more than the right to append."
  }
  assert {
    condition     = strcontains(google_storage_bucket_iam_member.this["agent append"].condition[0].expression, "example/objects/audit/tables/")
    error_message = "The writer's condition does not name the archive."
  }
}

run "agents_have_no_role_in_fleet_mode" {
  command = plan
  variables {
    fleet_mode = true
  }

  assert {
    condition     = !anytrue([for name in keys(local.grants) : startswith(name, "agent ")])
    error_message = "The agents have a role."
  }
}

# The provider is a mock: this checks the module's own logic, and nothing about AWS.
mock_provider "aws" {
  mock_resource "aws_s3_bucket" {
    defaults = { arn = "arn:aws:s3:::example" }
  }
  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111122223333:role/example" }
  }
}

variables {
  bucket       = "example"
  cluster_name = "example"
  principals   = { auditor = ["arn:aws:iam::111122223333:role/compliance"] }
}

run "agents_can_only_append" {
  command = plan

  assert {
    condition     = local.role_of_workload.agent == "writer" && join(",", local.roles.writer) == "append"
    error_message = "The agents have more than the right to append."
  }
  assert {
    condition     = strcontains(aws_iam_role_policy.this["writer-append"].policy, "arn:aws:s3:::example/audit/tables/*")
    error_message = "The writer's policy does not name the archive."
  }
}

run "agents_have_no_role_in_fleet_mode" {
  command = plan
  variables {
    fleet_mode = true
  }

  assert {
    condition     = !contains(keys(aws_eks_pod_identity_association.this), "agent")
    error_message = "The agents have a role."
  }
}

variable "bucket" {
  description = "The new bucket's name. Its access logs go to a second one, with -access after the name."
  type        = string
}

variable "prefix" {
  description = "The archive's folder in the bucket."
  type        = string
  default     = "audit"

  validation {
    condition     = can(regex("^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+)*$", var.prefix))
    error_message = "Give a path with no wildcard, and no slash at either end."
  }
}

variable "longest_lock_days" {
  description = "The bucket refuses a longer lock, so a stolen writer can't pin data for years. Allow the policy's longest retention and a week."
  type        = number
  default     = 100
}

variable "access_log_days" {
  description = "How long the access logs are kept."
  type        = number
  default     = 400
}

variable "cluster_name" {
  description = "The EKS cluster whose pods get the roles, through Pod Identity."
  type        = string
}

variable "namespace" {
  description = "The chart's namespace."
  type        = string
  default     = "auditsink"
}

variable "release" {
  description = "The Helm release's name."
  type        = string
  default     = "auditsink"
}

variable "fleet_mode" {
  description = "With Kafka, the archivers write to the bucket, and the agents get no role."
  type        = bool
  default     = false
}

variable "principals" {
  description = "By role (auditor, maintainer and so on), the ARNs of others who may assume it."
  type        = map(list(string))
  default     = {}
}

variable "project" {
  description = "The project that holds the bucket."
  type        = string
}

variable "cluster_project" {
  description = "The project of the GKE cluster, if it is another. Every cluster in it shares these identities."
  type        = string
  default     = null
}

variable "bucket" {
  description = "The new bucket's name."
  type        = string
}

variable "location" {
  description = "The bucket's region, or dual or multiple region."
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

variable "require_tls" {
  description = "Refuses plain HTTP for every bucket in the project. This needs an organization, and the right to set its policies."
  type        = bool
  default     = true
}

variable "log_reads" {
  description = "Logs reads of every bucket in the project. This replaces the project's audit log settings for Cloud Storage."
  type        = bool
  default     = true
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
  description = "By role (auditor, maintainer and so on), others who have it, such as group:compliance@corp.example."
  type        = map(list(string))
  default     = {}
}

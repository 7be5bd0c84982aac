terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes" }
  }
}

variable "kubeconfig" {
  description = "The file that has the credentials and the server's CA."
  type        = string
}

variable "parent" {
  description = "The URL of the workspace in which the example's own lie."
  type        = string
  default     = "https://127.0.0.1:6443/clusters/root"
}

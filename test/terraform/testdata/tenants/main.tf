# Two workspaces have the kind Widget, each with a schema of its own.

terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes" }
  }
}

variable "kubeconfigs" { type = object({ north = string, south = string }) }
variable "specs" { type = any }

provider "kubernetes" {
  alias       = "north"
  config_path = var.kubeconfigs.north
}

provider "kubernetes" {
  alias       = "south"
  config_path = var.kubeconfigs.south
}

locals {
  widget = { apiVersion = "example.io/v1", kind = "Widget", metadata = { name = "one", namespace = "default" } }
}

resource "kubernetes_manifest" "north" {
  provider = kubernetes.north
  manifest = merge(local.widget, { spec = var.specs.north })

  wait {
    fields = { "status.phase" = "^Working$" }
  }
}

resource "kubernetes_manifest" "south" {
  provider = kubernetes.south
  manifest = merge(local.widget, { spec = var.specs.south })

  wait {
    condition {
      type   = "Ready"
      status = "True"
    }
  }
}

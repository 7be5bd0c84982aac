# One workspace for the provider of an API, and one for a tenant.

provider "kubernetes" {
  config_path = var.kubeconfig
  host        = var.parent
}

resource "kubernetes_manifest" "workspace" {
  for_each = toset(["bakery", "cafe"])

  manifest = {
    apiVersion = "tenancy.kcp.io/v1alpha1"
    kind       = "Workspace"
    metadata   = { name = each.key }
  }

  # A type with an initializer keeps a new workspace closed for a while.
  wait {
    fields = { "status.phase" = "^Ready$" }
  }
}

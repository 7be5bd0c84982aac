# The bakery exports the kind Cake, and the cafe binds it. Both workspaces must exist before this is planned.

provider "kubernetes" {
  alias       = "bakery"
  config_path = var.kubeconfig
  host        = "${var.parent}:bakery"
}

provider "kubernetes" {
  alias       = "cafe"
  config_path = var.kubeconfig
  host        = "${var.parent}:cafe"
}

resource "kubernetes_manifest" "schema" {
  provider = kubernetes.bakery

  manifest = {
    apiVersion = "apis.kcp.io/v1alpha1"
    kind       = "APIResourceSchema"
    # A schema is immutable: to change it, change this prefix too.
    metadata = { name = "first.cakes.example.io" }
    spec = {
      group = "example.io"
      scope = "Namespaced"
      names = { plural = "cakes", singular = "cake", kind = "Cake", listKind = "CakeList" }
      versions = [{
        name    = "v1"
        served  = true
        storage = true
        schema = {
          type = "object"
          properties = {
            spec = {
              type = "object"
              properties = {
                layers  = { type = "integer", minimum = 1 }
                flavour = { type = "string", default = "lemon" }
              }
            }
          }
        }
      }]
    }
  }

  # The export moves to a new schema before the old one goes.
  lifecycle {
    create_before_destroy = true
  }
}

resource "kubernetes_manifest" "export" {
  provider = kubernetes.bakery

  manifest = {
    apiVersion = "apis.kcp.io/v1alpha2"
    kind       = "APIExport"
    metadata   = { name = "cakes" }
    spec = {
      resources = [{ group = "example.io", name = "cakes", schema = kubernetes_manifest.schema.manifest.metadata.name }]
    }
  }
}

resource "kubernetes_manifest" "binding" {
  provider = kubernetes.cafe

  manifest = {
    apiVersion = "apis.kcp.io/v1alpha2"
    kind       = "APIBinding"
    metadata   = { name = "cakes" }
    spec = {
      reference = {
        export = { path = "${basename(var.parent)}:bakery", name = kubernetes_manifest.export.manifest.metadata.name }
      }
    }
  }

  wait {
    fields = { "status.phase" = "^Bound$" }
  }
}

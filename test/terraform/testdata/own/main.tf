terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes" }
  }
}

variable "kubeconfig" { type = string }
variable "round" { type = number }

provider "kubernetes" {
  config_path        = var.kubeconfig
  ignore_annotations = ["^kcp\\.io/cluster$"]
}

locals {
  labels = { round = tostring(var.round) }
  later  = var.round > 1
}

# Each kind spells out values that its Go type would omit: false, 0, "", [] and {}.

resource "kubernetes_manifest" "type" {
  manifest = {
    apiVersion = "tenancy.kcp.io/v1alpha1"
    kind       = "WorkspaceType"
    metadata   = { name = "branch", labels = local.labels }
    spec = {
      initializer               = false
      terminator                = false
      extend                    = { with = [{ name = "universal", path = "root" }] }
      additionalWorkspaceLabels = local.later ? { tier = "gold" } : {}
      limitAllowedChildren      = { none = false, types = [{ name = "universal", path = "root" }] }
      defaultAPIBindings        = []
    }
  }
}

resource "kubernetes_manifest" "initialized_type" {
  manifest = {
    apiVersion = "tenancy.kcp.io/v1alpha1"
    kind       = "WorkspaceType"
    metadata   = { name = "initialized", labels = local.labels }
    spec = {
      initializer            = true
      initializerPermissions = [{ verbs = ["get"], apiGroups = [""], resources = ["configmaps"], resourceNames = [] }]
    }
  }
}

resource "kubernetes_manifest" "bare_workspace" {
  manifest = {
    apiVersion = "tenancy.kcp.io/v1alpha1"
    kind       = "Workspace"
    metadata   = { name = "bare", labels = local.labels }
  }
}

resource "kubernetes_manifest" "workspace" {
  manifest = {
    apiVersion = "tenancy.kcp.io/v1alpha1"
    kind       = "Workspace"
    metadata   = { name = "typed", annotations = local.labels }
    spec = {
      type     = { name = kubernetes_manifest.type.manifest.metadata.name }
      location = { selector = { matchLabels = {}, matchExpressions = [] } }
    }
  }
}

resource "kubernetes_manifest" "schema" {
  manifest = {
    apiVersion = "apis.kcp.io/v1alpha1"
    kind       = "APIResourceSchema"
    metadata   = { name = "first.lamps.example.io", labels = local.labels }
    spec = {
      group = "example.io"
      scope = "Cluster"
      names = { plural = "lamps", singular = "lamp", kind = "Lamp", listKind = "LampList", shortNames = [] }
      versions = [{
        name                     = "v1"
        served                   = true
        storage                  = true
        deprecated               = false
        subresources             = { status = {} }
        additionalPrinterColumns = [{ name = "Lit", type = "boolean", jsonPath = ".spec.lit", priority = 0, description = "" }]
        schema = {
          type       = "object"
          properties = { spec = { type = "object", nullable = false, properties = { lit = { type = "boolean", default = false } } } }
        }
      }]
    }
  }
}

resource "kubernetes_manifest" "export" {
  manifest = {
    apiVersion = "apis.kcp.io/v1alpha2"
    kind       = "APIExport"
    metadata   = { name = "lamps", labels = local.labels }
    spec = {
      resources        = [{ group = "example.io", name = "lamps", schema = kubernetes_manifest.schema.manifest.metadata.name, storage = { crd = {} } }]
      permissionClaims = [{ group = "", resource = "configmaps", identityHash = "", verbs = local.later ? ["get", "list"] : ["get"] }]
    }
  }
}

resource "kubernetes_manifest" "binding" {
  manifest = {
    apiVersion = "apis.kcp.io/v1alpha2"
    kind       = "APIBinding"
    metadata   = { name = "lamps", labels = local.labels }
    spec = {
      reference = { export = { name = kubernetes_manifest.export.manifest.metadata.name } }
      permissionClaims = [{
        group    = ""
        resource = "configmaps"
        verbs    = ["get"]
        state    = local.later ? "Accepted" : "Rejected"
        selector = { matchAll = false, matchLabels = { shared = "yes" } }
      }]
    }
  }

  wait {
    condition {
      type   = "Ready"
      status = "True"
    }
  }
}

# The older version is converted on each request, and what it cannot say comes back in annotations.

resource "kubernetes_manifest" "older_export" {
  manifest = {
    apiVersion = "apis.kcp.io/v1alpha1"
    kind       = "APIExport"
    metadata   = { name = "older", labels = local.labels }
    spec = {
      latestResourceSchemas = []
      permissionClaims      = [{ group = "", resource = "secrets", all = true }]
    }
  }
}

resource "kubernetes_manifest" "older_binding" {
  manifest = {
    apiVersion = "apis.kcp.io/v1alpha1"
    kind       = "APIBinding"
    metadata   = { name = "older" }
    spec = {
      reference        = { export = { name = kubernetes_manifest.older_export.manifest.metadata.name } }
      permissionClaims = [{ resource = "secrets", all = true, state = local.later ? "Accepted" : "Rejected" }]
    }
  }
}

# Built-in kinds take their types from the same document.

resource "kubernetes_manifest" "namespace" {
  manifest = {
    apiVersion = "v1"
    kind       = "Namespace"
    metadata   = { name = "shed", labels = local.labels }
  }
}

resource "kubernetes_config_map_v1" "typed" {
  metadata {
    name      = "typed"
    namespace = kubernetes_manifest.namespace.manifest.metadata.name
  }
  data = local.labels
}

resource "kubernetes_manifest" "crd" {
  manifest = {
    apiVersion = "apiextensions.k8s.io/v1"
    kind       = "CustomResourceDefinition"
    metadata   = { name = "bulbs.example.io" }
    spec = {
      group = "example.io"
      scope = "Cluster"
      names = { plural = "bulbs", kind = "Bulb" }
      versions = [{
        name                     = "v1"
        served                   = true
        storage                  = true
        additionalPrinterColumns = [{ name = "Name", type = "string", expression = "self.metadata.name" }]
        schema                   = { openAPIV3Schema = { type = "object", properties = { watts = { type = "integer", maximum = var.round } } } }
      }]
    }
  }
}

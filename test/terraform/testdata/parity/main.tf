# Everything is here twice: for a workspace that has CRDs, and for one that has a binding.

terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes" }
  }
}

variable "kubeconfigs" { type = object({ crd = string, bound = string }) }
variable "samples" { type = any }

# These name samples.
variable "imported" { default = [] }
variable "read" { default = [] }

provider "kubernetes" {
  alias       = "crd"
  config_path = var.kubeconfigs.crd
}

provider "kubernetes" {
  alias       = "bound"
  config_path = var.kubeconfigs.bound
}

resource "kubernetes_manifest" "crd" {
  provider = kubernetes.crd
  for_each = var.samples
  manifest = each.value.manifest
}

import {
  for_each = toset(var.imported)
  to       = kubernetes_manifest.crd[each.key]
  id       = var.samples[each.key].import_id
}

data "kubernetes_resource" "crd" {
  provider    = kubernetes.crd
  for_each    = { for name in var.read : name => var.samples[name].manifest }
  api_version = each.value.apiVersion
  kind        = each.value.kind

  metadata {
    name      = each.value.metadata.name
    namespace = try(each.value.metadata.namespace, null)
  }
}

data "kubernetes_resources" "crd" {
  provider       = kubernetes.crd
  for_each       = { for name in var.read : name => var.samples[name].manifest }
  api_version    = each.value.apiVersion
  kind           = each.value.kind
  field_selector = "metadata.name=${each.value.metadata.name}"
}

resource "kubernetes_manifest" "bound" {
  provider = kubernetes.bound
  for_each = var.samples
  manifest = each.value.manifest
}

import {
  for_each = toset(var.imported)
  to       = kubernetes_manifest.bound[each.key]
  id       = var.samples[each.key].import_id
}

data "kubernetes_resource" "bound" {
  provider    = kubernetes.bound
  for_each    = { for name in var.read : name => var.samples[name].manifest }
  api_version = each.value.apiVersion
  kind        = each.value.kind

  metadata {
    name      = each.value.metadata.name
    namespace = try(each.value.metadata.namespace, null)
  }
}

data "kubernetes_resources" "bound" {
  provider       = kubernetes.bound
  for_each       = { for name in var.read : name => var.samples[name].manifest }
  api_version    = each.value.apiVersion
  kind           = each.value.kind
  field_selector = "metadata.name=${each.value.metadata.name}"
}

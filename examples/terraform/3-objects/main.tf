# An object of the bound kind. The binding must exist before this is planned.

provider "kubernetes" {
  config_path = var.kubeconfig
  host        = "${var.parent}:cafe"
}

resource "kubernetes_manifest" "cake" {
  manifest = {
    apiVersion = "example.io/v1"
    kind       = "Cake"
    metadata   = { name = "birthday", namespace = "default" }
    spec       = { layers = 3 }
  }
}

output "flavour" {
  description = "What the server filled in from the schema's default."
  value       = kubernetes_manifest.cake.object.spec.flavour
}

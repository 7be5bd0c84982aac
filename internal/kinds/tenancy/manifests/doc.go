// Package manifests gives each workspace the objects that its WorkspaceType lists in spec.manifests, and keeps them as the type says.
//
// Start with plan.go, which decides what a workspace's types ask of it, and apply.go, which writes that. follow.go carries a change of a
// type to its workspaces. admission.go checks the manifests in a type, and protect.go keeps clients from changing the objects.
package manifests

// Package home gives each user a workspace of their own, which is made when they first get the Workspace named "~" in the root.
// Start with Homes.Get.
package home

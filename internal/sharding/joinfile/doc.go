// Package joinfile names the shards and proxies of one installation, which are its members, and makes and reads the join files
// with which they prove who they are.
//
// Start with ID in member.go, and then Authorities.Invite and Parse in file.go.
package joinfile

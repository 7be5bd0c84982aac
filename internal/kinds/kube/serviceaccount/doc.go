// Package serviceaccount serves ServiceAccounts, issues their tokens, and recognises them.
//
// Start with Install in serviceaccount.go. request.go issues a token, and authenticate.go checks one.
package serviceaccount

// Package review serves the six kinds that ask who someone is, or what they may
// do, in the addressed workspace. None of them is stored.
//
// Start with Install in review.go.
package review

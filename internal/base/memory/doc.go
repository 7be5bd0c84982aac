// Package memory bounds what requests hold, and paces the garbage collector for a server that is sometimes busy and mostly at
// rest.
//
// Start with Budget in budget.go for the first, and with Govern in pacer.go for the second.
package memory

// Package conversion runs the rules of an APIConversion.
//
// Start with Compile in compile.go.
package conversion

// Package fileutil reads the text files that people save, and writes files that must survive a crash.
//
// Start with ReadText in text.go, and WritePrivate in files.go.
package fileutil

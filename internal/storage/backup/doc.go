// Package backup writes and reads backup files. A file is a signature line and a gzip stream of length-prefixed fields: a
// header, each key with its value, and a trailer with a checksum. docs/internals/storage.md has the details.
//
// Start with Write in write.go. Read, in read.go, is its inverse, and trusts nothing in the file.
// schedule.go has a server take backups by itself, and shelf.go keeps the last few of them.
package backup

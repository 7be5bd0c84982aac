// Package inputlimit refuses what a client can write in few bytes, and the libraries would spend much time or memory on. Its
// errors are Statuses for that client.
//
// Each file bounds one kind of input. Start with url.go and nesting.go, which look at a request before anything decodes it.
package inputlimit

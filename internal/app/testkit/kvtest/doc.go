// Package kvtest opens stores on real etcds, for tests below the server.
//
// Start with Open, and with EachEngine, which runs a test on every kind of engine.
package kvtest

// Package retry has the three ways in which the server repeats a step that may fail: Until, Forever and For.
//
// Each is Kubernetes' wait.PollUntilContextCancel with the logging or the error that its callers need.
//
// Start with Until.
package retry

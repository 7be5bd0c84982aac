package client

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"math"

	"k8s.io/apimachinery/pkg/util/wait"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// Await calls check until it gives no reason to wait, and tells the user of each new reason.
// The goal completes "waiting for".
func (c *Client) Await(ctx context.Context, goal string, timeout time.Duration, check func() (reason string, err error)) error {
	const worthTelling = 200 * time.Millisecond
	pauses := wait.Backoff{Duration: 5 * time.Millisecond, Factor: 2, Steps: math.MaxInt, Cap: 500 * time.Millisecond}
	start, told := time.Now(), ""
	return pauses.DelayFunc().Until(ctx, true, true, func(context.Context) (done bool, _ error) {
		reason, err := check()
		switch waited := time.Since(start); {
		case err != nil || reason == "":
			return true, err
		case waited >= timeout:
			return true, fmt.Errorf("gave up waiting for %s after %s (%s): the server carries on, and --timeout waits longer",
				goal, timeout, reason)
		case reason != told && waited >= worthTelling:
			c.Say("Waiting for %s: %s", goal, reason)
			told = reason
		}
		return false, nil
	})
}

// WhyNotReady describes an object that is not ready by its false conditions, or else by its phase.
func WhyNotReady(all conditions.Conditions, phase string) string {
	var messages []string
	for _, condition := range all {
		if condition.Status == metav1.ConditionFalse && condition.Message != "" && !slices.Contains(messages, condition.Message) {
			messages = append(messages, condition.Message)
		}
	}
	if len(messages) == 0 {
		return fmt.Sprintf("its phase is %q", phase)
	}
	return strings.Join(messages, "; ")
}

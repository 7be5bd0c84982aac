package client

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// Await calls check until it names no obstacle, and tells the user of each new one.
// The goal completes "waiting for".
func (c *Client) Await(ctx context.Context, goal string, timeout time.Duration, check func() (obstacle string, err error)) error {
	const (
		longestPause = 500 * time.Millisecond
		worthTelling = 200 * time.Millisecond
	)
	start, told := time.Now(), ""
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		obstacle, err := check()
		if err != nil || obstacle == "" {
			return err
		}
		waited := time.Since(start)
		if waited >= timeout {
			return fmt.Errorf("gave up waiting for %s after %s (%s): the server carries on, and --timeout waits longer",
				goal, timeout, obstacle)
		}
		if obstacle != told && waited >= worthTelling {
			c.Say("Waiting for %s: %s", goal, obstacle)
			told = obstacle
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(pause, timeout-waited)):
		}
	}
}

// Obstacle describes an object that is not ready by its false conditions, or else by its phase.
func Obstacle(all conditions.Conditions, phase string) string {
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

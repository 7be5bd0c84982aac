package reports

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/base/report"
)

const (
	// crowdedPercent of the quota leaves time to act before tenants' writes stop, at 80%.
	crowdedPercent = 70
	// failingFor is how long a job may fail before that is more than a passing conflict or restart.
	failingFor = time.Minute
)

// problemsOf decides what needs a person.
func problemsOf(status *report.Status, now time.Time) (problems []report.Problem) {
	add := func(member string, messages []string) {
		for _, message := range messages {
			problems = append(problems, report.Problem{Member: member, Message: message})
		}
	}
	for _, shard := range status.Shards {
		add("shard "+shard.Name, slices.Concat(
			shard.Warnings, storeProblems(shard), expiring(shard.Certificates), workProblems(shard, now)))
	}
	for _, proxy := range status.Proxies {
		messages := expiring(proxy.Certificates)
		if proxy.Silent {
			messages = append(messages, fmt.Sprintf("it has not reported for %s: start it, or retire it with coppice revoke proxy %s",
				duration.HumanDuration(now.Sub(proxy.Heard)), proxy.Name))
		}
		add("proxy "+proxy.Name, messages)
	}
	return problems
}

func storeProblems(shard report.Shard) (messages []string) {
	if shard.Unreachable != "" {
		messages = append(messages, "it does not answer: "+shard.Unreachable)
	}
	if percent := shard.Room.Percent(); percent >= crowdedPercent {
		messages = append(messages, fmt.Sprintf(
			"its store is %d%% full, and tenants cannot write from 80%%: see coppice top, raise etcd's quota or add a shard", percent))
	}
	if spare := shard.Room.DiskSpareBytes; spare != nil && *spare < 0 {
		messages = append(messages, "its disk is nearly full: free some space")
	}
	if shard.DamagedReads > 0 {
		messages = append(messages, "it has read damaged values since its start: its log names the keys, and coppice check finds them all")
	}
	return messages
}

func expiring(certificates []pki.Expiry) (messages []string) {
	for _, certificate := range certificates {
		if certificate.Near() {
			messages = append(messages, certificate.String())
		}
	}
	return messages
}

func workProblems(shard report.Shard, now time.Time) (messages []string) {
	if backups := shard.Backups; backups != nil {
		// A server that has been stopped for long takes a backup as soon as it starts.
		since := slices.MaxFunc([]time.Time{backups.Last, shard.Started}, time.Time.Compare)
		switch overdue := max(2*time.Duration(backups.IntervalSeconds)*time.Second, failingFor); {
		case backups.Failure != "":
			messages = append(messages, "its last backup has failed: "+backups.Failure)
		case now.Sub(since) > overdue:
			messages = append(messages, "it has taken no backup for "+duration.HumanDuration(now.Sub(since)))
		}
	}
	if len(shard.Failures) > 0 && now.Sub(shard.Failures[0].Since) >= failingFor {
		oldest := shard.Failures[0]
		messages = append(messages, fmt.Sprintf("the job %s has been failing for %s, and %d fail in all: %s",
			oldest.Kind, duration.HumanDuration(now.Sub(oldest.Since)), shard.FailingJobs, oldest.Cause))
	}
	return messages
}

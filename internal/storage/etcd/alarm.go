package etcd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"
)

// defragmentTimeout is for one member.
const defragmentTimeout = 10 * time.Minute

func isOutOfSpace(member *etcdserverpb.StatusResponse) bool {
	return slices.ContainsFunc(member.Errors, func(text string) bool {
		return strings.Contains(text, etcdserverpb.AlarmType_NOSPACE.String())
	})
}

// alarm lifts an external etcd's NOSPACE alarm. That goes by the size of the file, which only
// defragmenting lowers. Since that blocks a member, it is done at no other time.
type alarm struct {
	client *clientv3.Client
	// defragmented has the revision at which each endpoint last was, and next is the earliest time for another.
	defragmented map[string]int64
	next         time.Time
}

func (a *alarm) lift(ctx context.Context) error {
	if time.Now().Before(a.next) {
		return nil
	}
	// The members spend at most a tenth of their time on this.
	defer func(start time.Time) { a.next = time.Now().Add(min(9*time.Since(start), time.Minute)) }(time.Now())
	raised, fits := false, true
	for _, endpoint := range a.client.Endpoints() {
		member, err := a.shrink(ctx, endpoint)
		if err != nil {
			return err
		}
		if isOutOfSpace(member) {
			// If etcd does not report its quota, the next write finds out.
			raised, fits = true, fits && (member.DbSizeQuota <= 0 || member.DbSize < member.DbSizeQuota)
		}
	}
	if raised && fits {
		return disarm(ctx, a.client)
	}
	return nil
}

func (a *alarm) status(ctx context.Context, endpoint string) (*etcdserverpb.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	member, err := a.client.Status(ctx, endpoint)
	if err != nil {
		return nil, fmt.Errorf("no member is defragmented while etcd at %s does not answer: %w", endpoint, err)
	}
	return (*etcdserverpb.StatusResponse)(member), nil
}

// shrink defragments a member under the alarm, if that may help, and returns its status.
func (a *alarm) shrink(ctx context.Context, endpoint string) (*etcdserverpb.StatusResponse, error) {
	member, err := a.status(ctx, endpoint)
	if err != nil || !isOutOfSpace(member) ||
		(a.defragmented[endpoint] == member.Header.Revision && member.DbSizeInUse > member.DbSize/10*9) {
		return member, err
	}
	// A member that does not answer is down or is being defragmented, and a second one could cost the quorum.
	for _, other := range a.client.Endpoints() {
		if _, err := a.status(ctx, other); err != nil {
			return nil, err
		}
	}
	klog.InfoS("etcd is out of space; defragmenting it", "endpoint", endpoint, "bytes", member.DbSize)
	patient, cancel := context.WithTimeout(ctx, defragmentTimeout)
	defer cancel()
	if _, err := a.client.Defragment(patient, endpoint); err != nil {
		return nil, fmt.Errorf("cannot defragment etcd at %s: %w", endpoint, err)
	}
	a.defragmented[endpoint] = member.Header.Revision
	return a.status(ctx, endpoint)
}

// disarm leaves other alarms, such as that of corruption, as they are.
func disarm(ctx context.Context, client *clientv3.Client) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	list, err := client.AlarmList(ctx)
	if err != nil {
		return err
	}
	for _, raised := range list.Alarms {
		if raised.Alarm == etcdserverpb.AlarmType_NOSPACE {
			if _, err := client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(raised)); err != nil {
				return err
			}
		}
	}
	return nil
}

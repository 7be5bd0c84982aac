// Package auditlog is the audit log that a server keeps when it is given no policy: who changed what, and when.
// Start with Policy, which chooses the events. Log writes them.
package auditlog

import (
	"bufio"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authentication/user"
	auditlog "k8s.io/apiserver/plugin/pkg/audit/log"
	"k8s.io/klog/v2"
)

// Policy records changes, without their bodies. Nobody without credentials can add to the log, and so push the rest out of it.
func Policy() audit.PolicyRuleEvaluator {
	of := func(group string, resources ...string) []auditinternal.GroupResources {
		return []auditinternal.GroupResources{{Group: group, Resources: resources}}
	}
	const none, metadata = auditinternal.LevelNone, auditinternal.LevelMetadata
	users := []string{user.AllAuthenticated}
	return policy.NewPolicyRuleEvaluator(&auditinternal.Policy{
		OmitStages: []auditinternal.Stage{auditinternal.StageRequestReceived},
		Rules: []auditinternal.PolicyRule{
			// Reviews change nothing, and each controller renews its Lease every few seconds.
			{Level: none, Resources: slices.Concat(of("authentication.k8s.io"), of("authorization.k8s.io"))},
			{Level: none, Verbs: []string{"update"}, Resources: of("coordination.k8s.io", "leases")},
			{Level: metadata, UserGroups: users, Verbs: []string{"create", "update", "patch", "delete", "deletecollection"}},
			// The first read of a home makes it, and a backup is a copy of everything.
			{
				Level: metadata, UserGroups: users, Resources: []auditinternal.GroupResources{
					{Group: "tenancy.kcp.io", Resources: []string{"workspaces"}, ResourceNames: []string{"~"}},
				},
			},
			{Level: metadata, UserGroups: users, NonResourceURLs: []string{"/backup"}},
		},
	})
}

const (
	bufferBytes = 64 << 10
	// flushAfter is the most that a crash of the process loses.
	flushAfter = 200 * time.Millisecond
	// longestText bounds what a client can choose of an event.
	longestText = 1 << 10
)

// ownAnnotations are the server's. The others are the words of tenants' webhooks and policies.
var ownAnnotations = []string{
	"kcp.io/cluster", "kcp.io/path", "tenancy.kcp.io/workspace", "authorization.k8s.io/decision", "authorization.k8s.io/reason",
	"apis.kcp.io/bind-refusal", "admission.kcp.io/provider-webhook-error", "authentication.kubernetes.io/issued-credential-id",
}

// Log is an audit.Sink that writes in batches. A failure to write is logged, and fails no request.
type Log struct {
	encoder audit.Backend
	lines   *lines
}

// NewLog returns a log that gives out only whole lines, so that a rotation cuts none in two.
func NewLog(out io.Writer) *Log {
	buffered := &lines{out: out, buffer: bufio.NewWriterSize(out, bufferBytes)}
	return &Log{auditlog.NewBackend(buffered, auditlog.FormatJson, auditv1.SchemeGroupVersion), buffered}
}

// ProcessEvents implements audit.Sink.
func (l *Log) ProcessEvents(events ...*auditinternal.Event) bool {
	for _, event := range events {
		l.encoder.ProcessEvents(withoutContent(*event))
	}
	return true
}

// Flush writes what is waiting.
func (l *Log) Flush() { l.lines.Flush() }

// withoutContent drops what may quote an object, such as the error of a patch on a Secret.
func withoutContent(event auditinternal.Event) *auditinternal.Event {
	if status := event.ResponseStatus; status != nil {
		event.ResponseStatus = &metav1.Status{Status: status.Status, Reason: status.Reason, Code: status.Code}
	}
	event.Annotations = maps.Clone(event.Annotations)
	for key, value := range event.Annotations {
		event.Annotations[key] = shortened(value)
		if !slices.Contains(ownAnnotations, key) {
			delete(event.Annotations, key)
		}
	}
	if event.ObjectRef != nil {
		ref := *event.ObjectRef
		ref.Name, ref.Namespace, ref.ResourceVersion, ref.UID = shortened(ref.Name),
			shortened(ref.Namespace), shortened(ref.ResourceVersion), shortened(ref.UID)
		event.ObjectRef = &ref
	}
	const mostAddresses = 8 // the last is the connection's own
	event.RequestURI, event.AuditID = shortened(event.RequestURI), shortened(event.AuditID)
	event.SourceIPs = event.SourceIPs[max(0, len(event.SourceIPs)-mostAddresses):]
	return &event
}

func shortened[T ~string](text T) T { return text[:min(len(text), longestText)] }

// lines takes one line with each Write.
type lines struct {
	out io.Writer

	mu     sync.Mutex
	buffer *bufio.Writer
	// timer is nil unless a flush is coming.
	timer *time.Timer
}

func (l *lines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(line) > l.buffer.Available() {
		l.flush()
	}
	if l.timer == nil {
		l.timer = time.AfterFunc(flushAfter, l.Flush)
	}
	return l.buffer.Write(line)
}

func (l *lines) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	l.flush()
}

func (l *lines) flush() {
	if err := l.buffer.Flush(); err != nil {
		klog.ErrorS(err, "Audit events have been lost")
		l.buffer.Reset(l.out) // else it would refuse all later ones too
	}
}

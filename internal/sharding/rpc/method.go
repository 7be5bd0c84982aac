package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// Path is where members call each other, with a method's name after it. Members of
// different releases meet during an upgrade, so a method's JSON may gain fields but never changes.
const Path = "/members"

const (
	callTimeout     = 50 * time.Second
	maxRequestBytes = 16 << 20
)

// Method is one thing that a member can ask of a shard.
type Method[Request, Response any] struct {
	Name string
	// ForProxies lets proxies call it, and not only shards.
	ForProxies bool
}

type handler func(ctx context.Context, from joinfile.ID, body io.Reader) (any, error)

// Serve has this shard answer the method. It is called during assembly.
func (m Method[Request, Response]) Serve(p *Peers, answer func(ctx context.Context, from joinfile.ID, request Request) (Response, error)) {
	p.methods[m.Name] = func(ctx context.Context, from joinfile.ID, body io.Reader) (any, error) {
		if from.Role != joinfile.Shard && !m.ForProxies {
			return nil, Refusal("only shards can call %s", m.Name)
		}
		var request Request
		if err := json.NewDecoder(io.LimitReader(body, maxRequestBytes)).Decode(&request); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		return answer(ctx, from, request)
	}
}

// Answer runs the method of that name for a member.
func (p *Peers) Answer(ctx context.Context, from joinfile.ID, name string, body io.Reader) (any, error) {
	run, known := p.methods[name]
	if !known {
		return nil, Refusal("this release has no method %.100q", name)
	}
	return run(ctx, from, body)
}

// Refusal returns the error of a call that will fail the same way when it is made again.
func Refusal(format string, args ...any) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusForbidden,
		Reason: metav1.StatusReasonForbidden, Message: fmt.Sprintf(format, args...),
	}}
}

// Refused is the cause of an outage in which the shard answers, but not to this member or this call.
type Refused string

func (r Refused) Error() string { return string(r) }

// Call asks a shard. To the user on whose behalf that happens every failure is an outage, never a verdict.
func (m Method[Request, Response]) Call(ctx context.Context, p *Peers, shard string, request Request) (response Response, _ error) {
	body, err := json.Marshal(request)
	if err != nil {
		return response, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, Path+"/"+m.Name, bytes.NewReader(body))
	if err != nil {
		return response, err
	}
	req.Header.Set("Accept", "application/json")
	own := p.identity()
	answer, err := p.Send(shard, req)
	if err != nil {
		return response, err
	}
	if shard == joinfile.Root.Name && answer.StatusCode == http.StatusUnauthorized {
		p.refused.Store(own)
	} else if shard == joinfile.Root.Name {
		p.refused.Store(nil)
	}
	defer func() { _ = answer.Body.Close() }() // nothing is lost if that fails
	if answer.StatusCode != http.StatusOK {
		return response, Outage(shard, Failure(answer))
	}
	if err := json.NewDecoder(answer.Body).Decode(&response); err != nil {
		return response, Outage(shard, err)
	}
	return response, nil
}

// Failure reads the Status with which a shard has answered.
func Failure(answer *http.Response) error {
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(answer.Body, maxRequestBytes)).Decode(&status) != nil {
		status.Message = answer.Status
	}
	if answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden {
		return Refused(status.Message)
	}
	return errors.New(status.Message)
}

package rpc

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// answerLate is a name server that takes longer than a connection may, and knows only 127.0.0.1.
func answerLate(connection net.Conn) error {
	var length uint16
	if err := binary.Read(connection, binary.BigEndian, &length); err != nil {
		return err
	}
	text := make([]byte, length)
	var message dnsmessage.Message
	if _, err := io.ReadFull(connection, text); err != nil {
		return err
	}
	if err := message.Unpack(text); err != nil {
		return err
	}
	message.Response, message.Authoritative = true, true
	if question := message.Questions[0]; question.Type == dnsmessage.TypeA {
		time.Sleep(patience + 100*time.Millisecond)
		message.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
			Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
		}}
	}
	text, err := message.Pack()
	if err == nil {
		_, err = connection.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...))
	}
	return err
}

func TestASlowLookupIsNoOutage(t *testing.T) {
	listener, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	resolver := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() { _ = answerLate(server) }() // if it fails, so does the look-up
		return client, nil
	}}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	connection, err := dial(t.Context(), resolver, "tcp4", "shard.test.:"+port)
	if err != nil {
		t.Fatal(err)
	}
	_ = connection.Close()
}

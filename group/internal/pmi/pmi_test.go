package pmi

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// launch returns a client whose launcher expects each request in turn, and gives the answer that follows it.
func launch(t *testing.T, script ...string) *Client {
	ours, theirs := net.Pipe()
	done := make(chan struct{})
	t.Cleanup(func() {
		ours.Close()
		<-done
	})
	go func() {
		defer close(done)
		defer theirs.Close()
		requests := bufio.NewScanner(theirs)
		for i := 0; i < len(script); i += 2 {
			if !requests.Scan() || requests.Text() != script[i] {
				t.Errorf("got %q, want %q", requests.Text(), script[i])
				return
			}
			if script[i+1] != "" {
				_, _ = io.WriteString(theirs, script[i+1]) // the client may have had enough
			}
		}
	}()
	return newClient(ours)
}

// Launchers differ in the order of their words, and in whether they give a code.
func TestSession(t *testing.T) {
	ctx := t.Context()
	c := launch(t,
		"cmd=initack pmiid=7", "cmd=initack\ncmd=set size=9\ncmd=set rank=4\ncmd=set debug=0\n",
		"cmd=init pmi_version=1 pmi_subversion=1", "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1\n",
		"cmd=get_my_kvsname", "cmd=my_kvsname rc=0 kvsname=12.0\r\n",
		"cmd=put kvsname=12.0 key=a value=[::1]:7", "cmd=put_result rc=0 msg=success\n",
		"cmd=barrier_in", "cmd=barrier_out\n",
		"cmd=get kvsname=12.0 key=b", "cmd=get_result value=x=y rc=0\n",
		"cmd=finalize", "cmd=finalize_ack\n")
	rank, size, err := c.Identify(ctx, "7")
	err = errors.Join(err, c.Init(ctx), c.Put(ctx, "a", "[::1]:7"), c.Barrier(ctx))
	value, failure := c.Get(ctx, "b")
	if err := errors.Join(err, failure, c.Close()); err != nil || rank != 4 || size != 9 || value != "x=y" {
		t.Errorf("rank %d of %d got %q: %v", rank, size, value, err)
	}
}

func TestBadAnswers(t *testing.T) {
	for answer, want := range map[string]string{
		"cmd=get_result rc=-1 msg=key_b_not_found value=unknown\n": "key_b_not_found",
		"cmd=get_result rc=1\n":        "rc=1",
		"HTTP/1.1 400 Bad Request\r\n": "Bad Request",
		"cmd=get_result value=cut":     "hung up",
		strings.Repeat("x", 2*maxLine): "buffer full",
	} {
		_, err := launch(t, "cmd=get kvsname= key=b", answer).Get(t.Context(), "b")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after %.40q got %v, want %q", answer, err, want)
		}
	}
}

// Hydra kills the job, before any rank can say why it fails, if its answer to the goodbye finds no reader.
func TestGoodbyeAfterABarrierThatTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := launch(t, "cmd=barrier_in", "", "cmd=finalize", "cmd=barrier_out\ncmd=finalize_ack\n")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := c.Barrier(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
}

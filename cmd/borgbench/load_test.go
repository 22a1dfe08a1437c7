//go:build linux

package main

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

func TestALoadDoesNotWaitForAnswers(t *testing.T) {
	const requests, interval = 10, time.Millisecond
	var arrived atomic.Int32
	allArrived := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if arrived.Add(1) == requests {
			close(allArrived)
		}
		<-allArrived
	}))
	defer server.Close()
	_, answered, err := load{server.Client(), interval}.send(t.Context(), server.URL, (requests-1)*interval)
	if err != nil || len(answered) != requests {
		t.Fatalf("got %d answers and %v", len(answered), err)
	}
	if answered[0] < (requests-1)*interval {
		t.Errorf("the first request waited for the last to be due, yet counts as %v", answered[0])
	}
}

func TestALoadFailsIfARequestDoes(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	if _, _, err := (load{server.Client(), time.Millisecond}).send(t.Context(), server.URL, time.Millisecond); err == nil {
		t.Error("a quick refusal counts as an answer")
	}
}

func TestPercentilesGoByNearestRank(t *testing.T) {
	var durations []time.Duration
	for i := range 200 {
		durations = append(durations, time.Duration(200-i)*time.Millisecond)
	}
	if p50, p99 := percentileMillis(durations, 50), percentileMillis(durations, 99); p50 != 100 || p99 != 198 {
		t.Errorf("got %v and %v", p50, p99)
	}
}

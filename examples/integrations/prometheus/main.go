// Command prometheus exports a Fabric's counters. It prints them once after a little
// traffic, or with an argument serves them on that address.
//
//	go run ./prometheus 127.0.0.1:9471
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"

	"github.com/fabric/fabric"
)

// A collector takes one snapshot for each scrape.
type collector struct{ fabric *fabric.Fabric }

func (c collector) Describe(to chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, to) }

func (c collector) Collect(to chan<- prometheus.Metric) {
	add := func(kind prometheus.ValueType, name, help string, value float64) {
		to <- prometheus.MustNewConstMetric(prometheus.NewDesc("fabric_"+name, help, nil, nil), kind, value)
	}
	gauge := func(name, help string, n int64) { add(prometheus.GaugeValue, name, help, float64(n)) }
	counter := func(name, help string, n uint64) { add(prometheus.CounterValue, name+"_total", help, float64(n)) }

	s := c.fabric.Stats()
	gauge("connections", "Open connections.", s.Conns)
	gauge("pending_handshakes", "Inbound connections not yet accepted or refused.", s.PendingHandshakes)
	gauge("buffered_bytes", "Memory held by messages that wait for a receive.", s.BufferedBytes)
	counter("operations", "Operations that have ended.", s.Operations)
	counter("failed_operations", "Operations that ended with an error.", s.FailedOperations)
	counter("sent_bytes", "Bytes sent on connections.", s.BytesSent)
	counter("received_bytes", "Bytes received on connections.", s.BytesReceived)
	counter("dial_retries", "Attempts after a dial's first.", s.DialRetries)
	counter("refused_handshakes", "Inbound connections that were dropped.", s.RefusedHandshakes)
	counter("credit_stalls", "Times that sending waited for a peer to receive.", s.CreditStalls)
}

func main() {
	if err := run(context.Background(), os.Stdout, os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, args []string) error {
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer f.Close()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector{f})
	if err := talkToItself(ctx, f); err != nil {
		return err
	}
	if len(args) > 0 {
		fmt.Printf("serving http://%s/metrics\n", args[0])
		return http.ListenAndServe(args[0], promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	}
	families, err := registry.Gather()
	for i := 0; i < len(families) && err == nil; i++ {
		_, err = expfmt.MetricFamilyToText(out, families[i])
	}
	return err
}

func talkToItself(ctx context.Context, f *fabric.Fabric) error {
	endpoint, err := f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{})
	if err != nil {
		return err
	}
	for _, op := range []fabric.Op{{Kind: fabric.Send, Addr: endpoint.Addr(), Buf: []byte("hello")}, {Kind: fabric.Recv, Buf: make([]byte, 5)}} {
		if _, err := endpoint.Do(ctx, op); err != nil {
			return err
		}
	}
	return nil
}

// Command tracing plugs OpenTelemetry's tracing and Prometheus' metrics into package rpc. It makes
// two calls, and prints their spans and the metrics.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/rpc"
)

// traceCalls starts a span for each call, and sends its id along as metadata.
func traceCalls(tracer trace.Tracer) rpc.ClientInterceptor {
	return func(ctx context.Context, call rpc.Call, next rpc.Invoker) (reply fabric.Buffer, err error) {
		ctx, span := tracer.Start(ctx, call.Method, trace.WithSpanKind(trace.SpanKindClient))
		defer func() { end(span, err) }()
		metadata := rpc.Metadata{}
		maps.Copy(metadata, call.Metadata)
		propagation.TraceContext{}.Inject(ctx, propagation.MapCarrier(metadata))
		call.Metadata = metadata
		return next(ctx, call)
	}
}

// traceHandlers makes each handler's span a child of its caller's.
func traceHandlers(tracer trace.Tracer) rpc.ServerInterceptor {
	return func(ctx context.Context, r *rpc.Request, next rpc.Handler) (reply []byte, err error) {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(r.Metadata))
		ctx, span := tracer.Start(ctx, r.Method, trace.WithSpanKind(trace.SpanKindServer))
		defer func() { end(span, err) }()
		return next(ctx, r)
	}
}

func end(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}

// countHandlers counts calls by method and code. A call of an unknown method reaches no
// interceptor, so a client cannot invent labels.
func countHandlers(registry prometheus.Registerer) rpc.ServerInterceptor {
	calls := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "rpc_calls_total", Help: "Calls that were handled."}, []string{"method", "code"})
	registry.MustRegister(calls)
	return func(ctx context.Context, r *rpc.Request, next rpc.Handler) ([]byte, error) {
		reply, err := next(ctx, r)
		calls.WithLabelValues(r.Method, rpc.CodeOf(err).Error()).Inc()
		return reply, err
	}
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	spans, registry := tracetest.NewSpanRecorder(), prometheus.NewPedanticRegistry()
	tracer := sdk.NewTracerProvider(sdk.WithSpanProcessor(spans)).Tracer("example")
	server := rpc.Server{
		Methods:      map[string]rpc.Handler{"find": find},
		Interceptors: []rpc.ServerInterceptor{traceHandlers(tracer), countHandlers(registry)},
	}
	if err := converse(ctx, server, rpc.ClientOptions{Interceptors: []rpc.ClientInterceptor{traceCalls(tracer)}}); err != nil {
		return err
	}
	for _, span := range spans.Ended() {
		id, parent := span.SpanContext().SpanID(), span.Parent().SpanID()
		if _, err := fmt.Fprintf(out, "span %v of %v: %v %s %q\n", id, parent, span.SpanKind(), span.Name(), span.Status().Description); err != nil {
			return err
		}
	}
	families, err := registry.Gather()
	for i := 0; i < len(families) && err == nil; i++ {
		_, err = expfmt.MetricFamilyToText(out, families[i])
	}
	return err
}

func find(_ context.Context, r *rpc.Request) ([]byte, error) {
	if string(r.Body) != "needle" {
		return nil, rpc.NotFound
	}
	return nil, nil
}

func converse(ctx context.Context, server rpc.Server, opts rpc.ClientOptions) error {
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer f.Close()
	listener, err := f.Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{})
	if err != nil {
		return err
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx, f, listener) }()
	client := rpc.NewClient(f, listener.Addr().String(), opts)
	defer client.Close()
	for _, body := range []string{"needle", "hay"} {
		if _, err := client.Call(ctx, "find", []byte(body)); err != nil && !errors.Is(err, rpc.NotFound) {
			return err
		}
	}
	listener.Close()
	return <-served
}

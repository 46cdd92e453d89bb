// Package grpc shows grpc-go over fabric's streams. Its test is the whole example.
package grpc

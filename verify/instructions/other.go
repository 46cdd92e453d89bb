//go:build !linux || !amd64

// Command instructions needs Linux on amd64.
package main

import "fmt"

func main() { fmt.Println("instructions: skipped, since it can only step through Linux on amd64") }

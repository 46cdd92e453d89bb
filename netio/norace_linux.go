//go:build !race

package netio

func order() {}

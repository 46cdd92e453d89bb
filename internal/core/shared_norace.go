//go:build !race

package core

func order() {}

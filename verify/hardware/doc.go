// Package hardware tests what real NICs ask of the verbs back end, and what that costs, on the
// stand-in for libibverbs. It has only tests.
package hardware

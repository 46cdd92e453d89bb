// Package scenes tests whole Fabrics in the simulator, one scripted story at a time: dials,
// listeners, endpoints, verbs, queues and the loop's waiting. It has only tests.
//
// What two sessions can show by themselves is tested beside them, on proto/internal/prototest.
package scenes

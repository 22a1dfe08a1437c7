// Package minheap makes a slice into what container/heap works on.
package minheap

// Of keeps first the item that is before all others.
type Of[T interface{ Before(T) bool }] []T

func (h Of[T]) Len() int           { return len(h) }
func (h Of[T]) Less(i, j int) bool { return h[i].Before(h[j]) }
func (h Of[T]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }

// Push is for container/heap to call.
func (h *Of[T]) Push(item any) { *h = append(*h, item.(T)) }

// Pop is for container/heap to call.
func (h *Of[T]) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

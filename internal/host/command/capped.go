package command

import "io"

// Capped passes on so many bytes, and drops the rest.
type Capped struct {
	To io.Writer
	// Room is below zero once something has been dropped.
	Room int64
}

func (c *Capped) Write(data []byte) (int, error) {
	_, err := c.To.Write(data[:max(min(int64(len(data)), c.Room), 0)])
	c.Room -= int64(len(data))
	return len(data), err
}

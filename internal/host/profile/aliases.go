package profile

import "go.yaml.in/yaml/v3"

// maxExpanded bounds a configuration with its aliases written out. The YAML library counts their nodes, not their bytes.
const maxExpanded = 1 << 20

// expandedSize stops counting past the limit. It is 0 for bad YAML, which the real parse reports.
func expandedSize(data []byte) (size int) {
	var root yaml.Node
	_ = yaml.Unmarshal(data, &root)
	for open := []*yaml.Node{&root}; len(open) > 0 && size <= maxExpanded; {
		node := open[len(open)-1]
		open = append(open[:len(open)-1], node.Content...)
		if node.Alias != nil {
			open = append(open, node.Alias)
		}
		size += len(node.Value) + len(node.Content)
	}
	return size
}

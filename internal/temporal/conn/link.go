package conn

import (
	"fmt"
	"net/url"
	"strings"
)

// Link leads to a workflow's latest run in the web UI at an address.
func Link(ui, workflowID string) string {
	return fmt.Sprintf("%s/namespaces/%s/workflows/%s", strings.TrimRight(ui, "/"), url.PathEscape(Namespace()), url.PathEscape(workflowID))
}

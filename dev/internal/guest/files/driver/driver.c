// Stands in for the GPU driver's voice: what is written to /sys/module/driver/parameters/log becomes a line of the
// kernel's own. A write to /dev/kmsg cannot do that, since the kernel files it under another facility.
#include <linux/module.h>

static int log_line(const char *line, const struct kernel_param *unused)
{
	pr_warn("%s", line);
	return 0;
}

module_param_call(log, log_line, NULL, NULL, 0200);
MODULE_LICENSE("Dual BSD/GPL");

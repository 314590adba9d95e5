// The readings beyond the inventory. This continues nvml.c. Layouts and numbers are those of nvml.h.

enum { FIELD_NVLINK_STATE = 165, FIELD_RECOVERY_ACTION = 230, UNSIGNED_INT = 1, LINK_SLEEP = 2 };

#define VERSION(type, number) (sizeof(type) | (number) << 24)

struct field {
	unsigned id, scope;
	long long timestamp, latency;
	int type, result;
	union { double d; unsigned ui; unsigned long long ull; } value;
};

struct sram {
	unsigned version;
	unsigned long long counts[11];
	unsigned exceeded;
};

struct repair {
	unsigned version, channel, tpc;
};

struct fabric {
	unsigned char cluster[16];
	int status;
	unsigned clique;
	unsigned char state;
};

struct fabric_v2 {
	unsigned version;
	struct fabric fabric;
	unsigned health_mask;
};

int nvmlDeviceGetVbiosVersion(struct gpu *g, char *version, unsigned size) {
	OPTIONAL(1);
	return copy(version, size, "96.00.00.00.01");
}

int nvmlDeviceGetInforomImageVersion(struct gpu *g, char *version, unsigned size) {
	OPTIONAL(1);
	return copy(version, size, "G000.0000.00.01");
}

int nvmlDeviceGetBoardPartNumber(struct gpu *g, char *number, unsigned size) {
	OPTIONAL(1);
	return copy(number, size, "000-00000-0000-001");
}

int nvmlDeviceGetTemperature(struct gpu *g, int sensor, unsigned *celsius) {
	OPTIONAL(1);
	*celsius = 40 + getpid() % 20; // it changes, as a real one does
	return OK;
}

// The first links are down, and the next are asleep.
static unsigned link_state(struct gpu *g, int link) {
	return link < g->links_down ? 0 : link < g->links_down + g->links_asleep ? LINK_SLEEP : 1;
}

int nvmlDeviceGetFieldValues(struct gpu *g, int n, struct field *fields) {
	OPTIONAL(1);
	for (struct field *f = fields; f < fields + n; f++) {
		int value = f->id == FIELD_RECOVERY_ACTION ? g->recovery : f->id == FIELD_NVLINK_STATE && !g->mig ? (int)link_state(g, f->scope) : -1;
		f->value.ull = ~0ULL; // the rest of the union is undefined
		f->value.ui = value;
		f->type = UNSIGNED_INT;
		f->result = value < 0 ? NOT_SUPPORTED : OK;
	}
	return OK;
}

int nvmlDeviceGetTotalEccErrors(struct gpu *g, int uncorrected, int aggregate, unsigned long long *n) {
	OPTIONAL(g->ecc >= 0);
	*n = !uncorrected ? 3 : aggregate ? g->ecc + g->ecc_lifetime : g->ecc;
	return OK;
}

int nvmlDeviceGetSramEccErrorStatus(struct gpu *g, struct sram *status) {
	OPTIONAL(g->sram_exceeded >= 0);
	if (status->version != VERSION(struct sram, 1)) return ARGUMENT_VERSION_MISMATCH;
	status->exceeded = g->sram_exceeded;
	return OK;
}

int nvmlDeviceGetUnrepairableMemoryFlag_v1(struct gpu *g, unsigned *unrepairable) {
	OPTIONAL(g->unrepairable >= 0);
	*unrepairable = g->unrepairable;
	return OK;
}

int nvmlDeviceGetRepairStatus(struct gpu *g, struct repair *status) {
	OPTIONAL(g->channel_repair >= 0);
	if (status->version != VERSION(struct repair, 1)) return ARGUMENT_VERSION_MISMATCH;
	status->channel = g->channel_repair;
	status->tpc = g->tpc_repair;
	return OK;
}

int nvmlDeviceGetRemappedRows(struct gpu *g, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
	OPTIONAL(g->remap_pending >= 0 && !g->mig);
	*corrected = 0;
	*uncorrected = *pending = g->remap_pending;
	*failed = g->remap_failed;
	return OK;
}

int nvmlDeviceGetRetiredPagesPendingStatus(struct gpu *g, int *pending) {
	OPTIONAL(g->pages >= 0);
	*pending = g->pages_pending;
	return OK;
}

int nvmlDeviceGetRetiredPages(struct gpu *g, int double_bit, unsigned *n, unsigned long long *addresses) {
	OPTIONAL(g->pages >= 0);
	unsigned room = *n;
	*n = (g->pages + double_bit) / 2;
	if (room < *n) return INSUFFICIENT_SIZE;
	for (unsigned i = 0; i < *n; i++) addresses[i] = i;
	return OK;
}

int nvmlDeviceGetCurrentClocksEventReasons(struct gpu *g, unsigned long long *reasons) {
	OPTIONAL(g->clock_events >= 0);
	*reasons = g->clock_events;
	return OK;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(struct gpu *g, unsigned long long *reasons) {
	OPTIONAL(g->clock_events >= 0);
	*reasons = g->clock_events;
	return OK;
}

int nvmlDeviceGetNvLinkState(struct gpu *g, unsigned link, int *active) {
	OPTIONAL(g->links >= 0);
	if ((int)link >= g->links) return INVALID_ARGUMENT;
	*active = link_state(g, link) == 1 && !g->mig;
	return OK;
}

int nvmlDeviceGetGpuFabricInfo(struct gpu *g, struct fabric *info) {
	OPTIONAL(g->fabric_state >= 0);
	*info = (struct fabric){.status = g->fabric_status, .state = g->fabric_state};
	return OK;
}

int nvmlDeviceGetGpuFabricInfoV(struct gpu *g, struct fabric_v2 *info) {
	OPTIONAL(g->fabric_state >= 0);
	if (info->version != VERSION(struct fabric_v2, 2)) return ARGUMENT_VERSION_MISMATCH;
	info->fabric = (struct fabric){.status = g->fabric_status, .state = g->fabric_state};
	info->health_mask = g->fabric_mask;
	return OK;
}

int nvmlDeviceGetPerformanceState(struct gpu *g, int *state) {
	OPTIONAL(g->pstate >= 0);
	*state = g->pstate;
	return OK;
}

int nvmlDeviceGetCurrPcieLinkWidth(struct gpu *g, unsigned *width) {
	OPTIONAL(g->width >= 0);
	*width = g->width;
	return OK;
}

int nvmlDeviceGetMaxPcieLinkWidth(struct gpu *g, unsigned *width) {
	OPTIONAL(g->max_width >= 0);
	*width = g->max_width;
	return OK;
}

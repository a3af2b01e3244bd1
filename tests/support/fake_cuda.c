/* All that autograd asks of the driver, for the pretend card. It is preloaded as libcuda.so.1. */
int pretend_cards;

/* c10::cuda::device_count */
signed char _ZN3c104cuda12device_countEv(void) { return pretend_cards; }

int cuDevicePrimaryCtxGetState(int card, unsigned *flags, int *active) {
    *flags = 0;
    *active = 1;
    return 0;
}

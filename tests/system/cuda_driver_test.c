/* The daemon and the library on each supported driver version. */
#include "tests/support/faults.h"

#include <stdlib.h>

SYSTEM_SUITE(cuda_driver);

Test(cuda_driver, a_cuda_12_driver_is_served)
{
    rig_only_on(RIG_SIM);
    char *dataset = dataset_make("set", FAULT_SAMPLES, 2);
    daemon_start("");
    struct undisturbed expected = undisturbed_read(dataset);
    const char *versions[] = {"12000", "12090"};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        daemon_stop(SIGTERM);
        setenv("BATCHRING_SIM_DRIVER_VERSION", versions[i], 1);
        daemon_start("");
        br_loader *loader = loader_open(dataset, FAULT_RECIPE);
        undisturbed_assert(&expected, loader, 0, 5);
        br_close(loader);
    }
}

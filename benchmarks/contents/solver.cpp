// A solver that forgets to delete each step's scratch field: `solver SECONDS`.
#include <cstdlib>
#include <numeric>
#include <unistd.h>

int main(int, char **arguments) {
    const int cells = 40000;
    for (int step = 0; step < 20 * std::atoi(arguments[1]); step++) {
        double *scratch = new double[cells];
        std::iota(scratch, scratch + cells, step);
        usleep(50000);
    }
}

// Pi by the midpoint rule. Each rank sums its share of the strips, and rank 0 adds up the sums.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { STRIPS = 1000000, NAME_SIZE = 256 };

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    double share = 0, pi = 0;
    for (int strip = rank; strip < STRIPS; strip += size) {
        double x = (strip + 0.5) / STRIPS;
        share += 4 / (1 + x * x) / STRIPS;
    }
    MPI_Reduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);

    char machine[NAME_SIZE], (*machines)[NAME_SIZE] = calloc(size, NAME_SIZE);
    snprintf(machine, NAME_SIZE, "%s", getenv("BORG_MACHINE"));
    MPI_Gather(machine, NAME_SIZE, MPI_CHAR, machines, NAME_SIZE, MPI_CHAR, 0, MPI_COMM_WORLD);

    if (rank == 0) {
        for (int other = 0; other < size; other++) {
            printf("rank %d ran on %s\n", other, machines[other]);
        }
        printf("pi is %.10f, by %d ranks\n", pi, size);
    }
    free(machines);
    return MPI_Finalize();
}

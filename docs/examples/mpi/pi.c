// Pi by the midpoint rule. Each rank sums its share of the strips, and rank 0 adds up the sums.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { STRIPS = 1000000, NAME_SIZE = 256 };

// Over TCP, MPICH 4.0 can hang in MPI_Finalize: a rank that is done stops answering one that has yet to flush.
// If each has sent to all the others, and none is still communicating, then each waits for all.
static void say_goodbye(int rank, int size) {
    for (int other = 0; other < size; other++) {
        MPI_Send(NULL, 0, MPI_BYTE, other == rank ? MPI_PROC_NULL : other, 0, MPI_COMM_WORLD);
    }
    for (int other = 0; other < size; other++) {
        MPI_Recv(NULL, 0, MPI_BYTE, other == rank ? MPI_PROC_NULL : other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    sleep(1);
}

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
    say_goodbye(rank, size);
    return MPI_Finalize();
}

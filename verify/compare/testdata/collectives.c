/* One rank of MPI's side in the races of package group. It takes "barrier|allreduce SIZE COUNT", and
 * rank 0 prints the seconds that COUNT calls took, after a tenth as many. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void run(int barrier, double *data, int length, long count)
{
	for (long i = 0; i < count; i++) {
		if (barrier)
			MPI_Barrier(MPI_COMM_WORLD);
		else
			MPI_Allreduce(MPI_IN_PLACE, data, length, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	}
}

int main(int argc, char **argv)
{
	int rank;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (argc != 4)
		MPI_Abort(MPI_COMM_WORLD, 2);
	int barrier = !strcmp(argv[1], "barrier"), length = atoi(argv[2]) / sizeof(double);
	long count = atol(argv[3]);
	double *data = malloc((length + 1) * sizeof(double));
	if (!data)
		MPI_Abort(MPI_COMM_WORLD, 1);
	/* The ranks' numbers cancel out, so the sums never overflow. */
	for (int i = 0; i < length; i++)
		data[i] = rank ? -i - 1 : i + 1;

	run(barrier, data, length, count / 10 + 1);
	double start = MPI_Wtime();
	run(barrier, data, length, count);
	double seconds = MPI_Wtime() - start;

	for (int i = 0; i < length; i++)
		if (data[i] != 0)
			MPI_Abort(MPI_COMM_WORLD, 1);
	if (rank == 0)
		printf("%.9f\n", seconds);
	MPI_Finalize();
	return 0;
}

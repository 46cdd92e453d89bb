package drills

import (
	"maps"
	"slices"
	"sync"
)

// A Name is a drill's. Scenarios store it.
type Name string

// Names returns them all, in order.
var Names = sync.OnceValue(func() []Name { return slices.Sorted(maps.Keys(all)) })

// A setting says what a drill's hosts have.
type setting uint8

const (
	anyTransport setting = iota // what the scenario has
	onlyTCP
	offTCP // its NICs, or else shared memory
	oneMachine
	withNICs // RoCE, unless the scenario has InfiniBand
)

// all has each drill's hosts and script. A drill may run in several goroutines at once, so it must change no variable of the package.
var all = map[Name]struct {
	setting
	run func(*drill)
}{
	"aliases":         {onlyTCP, eachOf((*drill).aliases, (*drill).certifiedNames)},
	"answers":         {onlyTCP, (*drill).answers},
	"broken-pair":     {withNICs, (*drill).brokenPair},
	"budget":          {onlyTCP, talksInTurn((*drill).halvesShares, (*drill).favoursBusyPeers, (*drill).rationsBases)},
	"bulk":            {offTCP, eachOf((*drill).bulk, (*drill).crawlingPull)},
	"c-frames":        {onlyTCP, talksInTurn((*drill).cFrames, (*drill).acksInOrder, (*drill).buffersForC, (*drill).overdrawnByC, (*drill).rendezvousWithC)},
	"c-pipelines":     {withNICs, (*drill).cPipelines},
	"c-silences":      {withNICs, (*drill).cSilences},
	"c-verbs":         {withNICs, eachOf((*drill).cVerbs, (*drill).cGrants)},
	"claims":          {onlyTCP, (*drill).claims},
	"cookies":         {onlyTCP, eachOf((*drill).cookies, (*drill).udpAnswers)},
	"credit":          {onlyTCP, talksInTurn((*drill).returnsCredit, (*drill).invitesOffers, (*drill).reclaimsCredit, (*drill).shrinksToShare, (*drill).spansSessions)},
	"cut-handshakes":  {oneMachine, (*drill).cutHandshakes},
	"dapl-messages":   {withNICs, (*drill).daplMessages},
	"datagrams":       {withNICs, (*drill).datagrams},
	"departures":      {anyTransport, (*drill).departures},
	"descriptions":    {offTCP, eachOf((*drill).descriptions, (*drill).paddedDAPL)},
	"detours":         {withNICs, inTurn(2, (*drill).detours)},
	"devices":         {withNICs, (*drill).devices},
	"dial-turns":      {onlyTCP, (*drill).dialTurns},
	"dial-waits":      {onlyTCP, (*drill).dialWaits},
	"errnos":          {onlyTCP, (*drill).errnos},
	"faults":          {anyTransport, (*drill).faults},
	"files":           {onlyTCP, (*drill).files},
	"final-events":    {onlyTCP, (*drill).finalEvents},
	"full-socket":     {onlyTCP, (*drill).fullSocket},
	"go-frames":       {onlyTCP, (*drill).goFrames},
	"goodbyes":        {onlyTCP, goodbyes},
	"heartbeats":      {onlyTCP, heartbeats},
	"hog":             {onlyTCP, inTurn(4, (*drill).hog)},
	"initiator":       {onlyTCP, talksInTurn((*drill).spendsCredit, (*drill).makesRequests, (*drill).hearsGoodbye, (*drill).followsDelivery, (*drill).holdsReceives)},
	"leases":          {withNICs, (*drill).leases},
	"linger":          {anyTransport, inTurn(3, (*drill).linger)},
	"losses":          {onlyTCP, (*drill).peerLosses},
	"matching":        {onlyTCP, talksInTurn((*drill).matchesInOrder, (*drill).matchesAtMaxMasks, (*drill).matchesNextLife)},
	"max-conns":       {anyTransport, inTurn(2, (*drill).maxConns)},
	"max-keys":        {anyTransport, (*drill).maxKeys},
	"max-masks":       {onlyTCP, (*drill).maxMasks},
	"mismatches":      {onlyTCP, (*drill).mismatches},
	"misuse":          {anyTransport, eachOf((*drill).misuse, (*drill).beyondC)},
	"new-links":       {onlyTCP, newLinks},
	"nic-buffers":     {withNICs, oneNICCase(3, (*drill).nicBuffers)},
	"nic-datagrams":   {withNICs, (*drill).nicDatagrams},
	"nic-failures":    {withNICs, (*drill).nicFailures},
	"nic-paths":       {withNICs, oneNICCase(3, (*drill).nicPaths)},
	"nic-posts":       {withNICs, oneNICCase(3, (*drill).nicPosts)},
	"nic-set-up":      {withNICs, (*drill).nicSetUp},
	"nic-shortage":    {withNICs, oneNICCase(2, (*drill).nicShortage)},
	"nic-stops":       {withNICs, (*drill).nicStops},
	"nic-waits":       {withNICs, oneNICCase(3, (*drill).nicWaits)},
	"paces":           {withNICs, inTurn(3, (*drill).paces)},
	"pacing":          {oneMachine, eachOf((*drill).probePace, (*drill).floodPace, (*drill).backlogPace, (*drill).yieldPace, (*drill).coarseYieldPace)},
	"patience":        {onlyTCP, (*drill).peerPatience},
	"places":          {onlyTCP, (*drill).places},
	"probes":          {onlyTCP, (*drill).restartProbes},
	"progress":        {onlyTCP, progress},
	"queue-pairs":     {withNICs, (*drill).queuePairs},
	"queues":          {withNICs, eachOf((*drill).waiterOrder, (*drill).batches, (*drill).closedQueues, (*drill).closedUnderNIC, (*drill).sendRecvEndings, (*drill).regionKeys)},
	"rdma-cm":         {withNICs, (*drill).rdmaCM},
	"rdma-handshakes": {withNICs, (*drill).rdmaHandshakes},
	"redials":         {onlyTCP, (*drill).redials},
	"removals":        {onlyTCP, (*drill).removals},
	"requests":        {onlyTCP, (*drill).requestLives},
	"restarts":        {withNICs, (*drill).restarts},
	"rings":           {oneMachine, eachOf((*drill).rings, (*drill).ringSizes)},
	"screening":       {onlyTCP, (*drill).screening},
	"sequels":         {onlyTCP, sequels},
	"shares":          {offTCP, (*drill).shares},
	"sharing":         {oneMachine, eachOf((*drill).sharing, (*drill).mailbox)},
	"silences":        {onlyTCP, (*drill).silences},
	"socket-calls":    {onlyTCP, (*drill).socketCalls},
	"sockets":         {onlyTCP, eachOf((*drill).oddConnects, (*drill).oddAccepts, (*drill).oddDatagrams, (*drill).deadHost)},
	"spins":           {oneMachine, eachOf(underBothClocks((*drill).spinLengths), (*drill).spinners, (*drill).crowdedSpins, (*drill).bulkSpins, (*drill).busyPolls)},
	"stalled-files":   {onlyTCP, stalledFiles},
	"standby":         {oneMachine, eachOf(underBothClocks((*drill).takeOvers), (*drill).standbyTimers, (*drill).pollBackoffs, (*drill).sharedWrites, (*drill).severalLoops)},
	"streams":         {oneMachine, eachOf((*drill).streamCalls, (*drill).streamLosses, (*drill).streamStalls)},
	"stuck-peer":      {onlyTCP, inTurn(6, (*drill).stuckPeer)},
	"surveys":         {withNICs, (*drill).surveys},
	"tables":          {withNICs, (*drill).tables},
	"target":          {onlyTCP, talksInTurn((*drill).answersRequests, (*drill).losesMessages, (*drill).faultsInReceives, (*drill).outlivesPeers, (*drill).revokesUnsent, (*drill).queuesReplies)},
	"tasks":           {withNICs, eachOf((*drill).guests, (*drill).slowHooks, (*drill).closeUnderCalls, (*drill).streamBacklog)},
	"tls-handshakes":  {onlyTCP, (*drill).tlsHandshakes},
	"tls-records":     {onlyTCP, eachOf((*drill).tlsRecords, (*drill).renewal)},
	"turns":           {onlyTCP, fairTurns},
	"waits":           {anyTransport, (*drill).waits},
}
